# A chain that stays put, or moves to any other state alike.
size K = 3
data x[T]: real
latent z[T]: category(K)
param stay: probability
param mu[K]: real
param v: positive
let A = stay * eye(K) + (1 - stay) / (K - 1) * (1 - eye(K))
z[0] ~ Categorical(1 / K)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ Normal(mu[z[t]], var=v)
