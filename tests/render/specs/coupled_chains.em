# A binary chain drives another chain, and both set the mean.
size   K = 2
data   x[T]: real
latent a[T]: binary
latent b[T]: category(K)
param  p, q: probability
param  start, B[2, K]: simplex(K)
param  mu[K]: real
param  v: positive

a[0] ~ Bernoulli(0.3)
b[0] ~ Categorical(start)
for t in range(1, T):
    a[t] ~ Bernoulli(p if a[t-1] else q)
    b[t] ~ Categorical(B[a[t], b[t-1]])
for t in range(T):
    x[t] ~ Normal(mu[b[t]] + 2 * a[t], var=v)
