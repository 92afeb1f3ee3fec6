# A mixture of normals with conjugate priors, whose constants suit the example data.
size   K = 2
data   x[n]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K]: real
param  sigma2[K]: positive

w ~ Dirichlet(10)
for k in range(K):
    sigma2[k] ~ InverseGamma(3, scale=50)
    mu[k] ~ Normal(70, var=sigma2[k] / 2)
for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ Normal(mu[z[j]], var=sigma2[z[j]])
