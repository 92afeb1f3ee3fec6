# Overdispersed counts from a mixture of negative binomial distributions.
size   K = 2
data   x[n]: count
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K], r[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ NegativeBinomial(mean=mu[z[j]], shape=r[z[j]])
