# A switching linear dynamical system, by variational EM: a Markov chain picks the dynamics of a hidden vector.
size   K = 2
data   y[T, d]: real
latent z[T]: category(K)
latent x[T, d]: real
param  start: simplex(K)
param  P[K]: simplex(K)
param  A[K, d, d]: real
param  Q: covariance(d)
param  noise: positive

z[0] ~ Categorical(start)
x[0] ~ MvNormal(0, Q)
for t in range(1, T):
    z[t] ~ Categorical(P[z[t-1]])
    x[t] ~ MvNormal(A[z[t]] @ x[t-1], Q)
for t in range(T):
    y[t] ~ Normal(x[t], var=noise)

approximate q(z) q(x)
