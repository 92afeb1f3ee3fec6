# A truncated branch inside a truncated row.
data y[n], v[n]: real
latent z[n]: binary
param p: probability
param a, b: real
for j in range(n):
    z[j] ~ Bernoulli(p)
    if z[j]:
        y[j] ~ Normal(a, var=1) given y[j] > 0
    else:
        y[j] ~ Normal(b, var=2)
    v[j] ~ Normal(a * z[j], var=1) given v[j] < 1.5
