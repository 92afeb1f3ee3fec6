# Hamilton's model: an autoregression about a mean that switches.
size K
data x[n]: real
latent z[n]: category(K)
param start, A[K]: simplex(K)
param mu[K], phi: real
param v: positive
z[0] ~ Categorical(start)
for t in range(1, n):
    z[t] ~ Categorical(A[z[t-1]])
    x[t] ~ Normal(mu[z[t]] + phi * (x[t-1] - mu[z[t-1]]), var=v)

