# A mixture in which any cell may lie below its limit of detection.
data c[n, d]: real
data low[n, d]: binary
latent x[n, d]: real
latent z[n]: binary
param pi: probability
param m[2, d]: real
param v[d]: positive
for j in range(n):
    z[j] ~ Bernoulli(pi)
    for i in range(d):
        x[j, i] ~ Normal(m[z[j], i], var=v[i])
        if low[j, i]:
            observe x[j, i] < c[j, i]
        else:
            observe x[j, i] == c[j, i]
