# A Bayesian Gaussian mixture, by variational EM: weights, means and covariances are latent, with fitted priors.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
latent w: simplex(K)
latent mu[K, d]: real
latent Sigma[K]: covariance(d)
param  centre[d]: real
param  spread[d], scale[d]: positive

w ~ Dirichlet(1)
for k in range(K):
    mu[k] ~ Normal(centre, var=spread)
    Sigma[k] ~ InverseWishart(d + 2, diag(scale))
for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ MvNormal(mu[z[j]], Sigma[z[j]])

approximate q(z) q(w) q(mu) q(Sigma)
