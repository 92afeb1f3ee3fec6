# Each sequence follows one of several hidden Markov models.
size   K = 2
size   M = 2
data   x[T]: count
latent c: category(M)
latent z[T]: category(K)
param  w: simplex(M)
param  start[M], A[M, K]: simplex(K)
param  rate[M, K]: positive

c ~ Categorical(w)
z[0] ~ Categorical(start[c])
for t in range(1, T):
    z[t] ~ Categorical(A[c, z[t-1]])
for t in range(T):
    x[t] ~ Poisson(rate[c, z[t]])
