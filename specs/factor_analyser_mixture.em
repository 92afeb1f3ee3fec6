# A mixture of factor analysers: each component lies near a subspace of its own.
size   K = 2
size   q = 1
data   x[n, d]: real
latent z[n]: category(K)
latent u[n, q]: real
param  w: simplex(K)
param  mu[K, d], W[K, d, q]: real
param  psi[d]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    u[j] ~ MvNormal(0, eye(q))
    x[j] ~ MvNormal(mu[z[j]] + W[z[j]] @ u[j], diag(psi))
