# A hidden Markov model for sequences of symbols.
size   K = 2
data   x[T]: category(V)
latent z[T]: category(K)
param  start, A[K]: simplex(K)
param  B[K]: simplex(V)

z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ Categorical(B[z[t]])
