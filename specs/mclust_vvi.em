# The Gaussian mixture VVI: varying volume and varying shape, along the coordinate axes.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  vol[K]: positive
param  shape[K]: unit_product(d)

for j in range(n):
    z[j] ~ Categorical(w)
    let k = z[j]
    x[j] ~ MvNormal(mu[k], vol[k] * diag(shape[k]))
