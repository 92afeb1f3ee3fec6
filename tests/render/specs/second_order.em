# A chain that remembers two steps.
size   K = 2
data   x[T]: count
latent z[T]: category(K)
param  start, first[K], A[K, K]: simplex(K)
param  rate[K]: positive

z[0] ~ Categorical(start)
z[1] ~ Categorical(first[z[0]])
for t in range(2, T):
    z[t] ~ Categorical(A[z[t-2], z[t-1]])
for t in range(T):
    x[t] ~ Poisson(rate[z[t]])
