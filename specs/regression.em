# Linear regression with normal errors.
data   x[n, d], y[n]: real
param  b0, b[d]: real
param  sigma2: positive

for j in range(n):
    y[j] ~ Normal(b0 + x[j] @ b, var=sigma2)
