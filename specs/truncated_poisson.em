# Counts that are recorded only when they are not zero.
data   x[n]: count
param  rate: positive

for j in range(n):
    x[j] ~ Poisson(rate) given x[j] > 0
