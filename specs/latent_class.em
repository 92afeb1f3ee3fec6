# Latent classes: binary items that are independent within a class.
size   K = 2
data   x[n, d]: binary
latent z[n]: category(K)
param  w: simplex(K)
param  theta[K, d]: probability

for j in range(n):
    z[j] ~ Categorical(w)
    for i in range(d):
        x[j, i] ~ Bernoulli(theta[z[j], i])
