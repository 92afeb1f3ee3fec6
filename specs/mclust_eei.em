# The Gaussian mixture EEI: equal volume and equal shape, along the coordinate axes.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  vol: positive
param  shape: unit_product(d)

for j in range(n):
    z[j] ~ Categorical(w)
    let k = z[j]
    x[j] ~ MvNormal(mu[k], vol * diag(shape))
