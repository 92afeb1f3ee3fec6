data y[n, 3]: binary
latent z[n, 3]: binary
param a[2], p[2]: probability
for j in range(n):
    z[j, 0] ~ Bernoulli(1/2)
    for t in range(1, 3):
        z[j, t] ~ Bernoulli(a[z[j, t-1]])
    for t in range(3):
        y[j, t] ~ Bernoulli(p[z[j, t]])
