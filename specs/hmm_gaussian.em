# A hidden Markov model with multivariate normal observations.
size   K = 2
data   x[T, d]: real
latent z[T]: category(K)
param  start, A[K]: simplex(K)
param  mu[K, d]: real
param  Sigma[K]: covariance(d)

z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ MvNormal(mu[z[t]], Sigma[z[t]])
