# A normal vector, of which one cell is known to exceed a limit.
data c[n], y[n]: real
latent u[n, 2]: real
param m[2]: real
param S: covariance(2)
for j in range(n):
    u[j] ~ MvNormal(m, S)
    observe u[j, 0] > c[j]
    y[j] ~ Normal(u[j, 1], var=1)
