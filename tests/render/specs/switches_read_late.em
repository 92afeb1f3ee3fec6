# Every z but the first depends on the step before of another chain.
size   K = 2
data   x[T]: real
latent c[T]: binary
latent z[T]: category(K)
param  first, turn[2]: probability
param  start, B[2]: simplex(K)
param  mu[2, K]: real

c[0] ~ Bernoulli(first)
z[0] ~ Categorical(start)
for t in range(1, T):
    c[t] ~ Bernoulli(turn[c[t-1]])
    z[t] ~ Categorical(B[c[t-1]])
for t in range(T):
    x[t] ~ Normal(mu[c[t], z[t]], var=1)
