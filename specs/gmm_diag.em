# A Gaussian mixture whose coordinates are independent within a component.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  sigma2[K, d]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    for i in range(d):
        x[j, i] ~ Normal(mu[z[j], i], var=sigma2[z[j], i])
