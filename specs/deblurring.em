# Richardson-Lucy deblurring, or emission tomography: A[i, j] of the light from pixel j reaches detector i.
data   y[n]: count
data   A[n, m]: nonnegative
param  light[m]: positive

for i in range(n):
    y[i] ~ Poisson(A[i] @ light)
