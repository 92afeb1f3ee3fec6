# One level that two sensors see.
data   x[T], y[T]: real
latent level[T]: real
param  a: real
param  q, r: positive

level[0] ~ Normal(0, var=1)
for t in range(1, T):
    level[t] ~ Normal(a * level[t-1], var=q)
for t in range(T):
    x[t] ~ Normal(level[t], var=r)
    y[t] ~ Normal(2 * level[t], var=1)
