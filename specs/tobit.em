# Tobit: a linear regression whose outcome is seen only where it is positive.
data   x[n, d]: real
data   y[n]: nonnegative
latent u[n]: real
param  b0, b[d]: real
param  sigma2: positive

for j in range(n):
    u[j] ~ Normal(b0 + x[j] @ b, var=sigma2)
    if y[j] > 0:
        observe u[j] == y[j]
    else:
        observe u[j] <= 0
