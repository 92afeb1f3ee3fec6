# A hidden Markov model for counts.
size   K = 2
data   x[T]: count
latent z[T]: category(K)
param  start, A[K]: simplex(K)
param  rate[K]: positive

z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ Poisson(rate[z[t]])
