# An autoregression whose intercept, coefficient and variance switch with a hidden regime.
size   K = 2
data   x[T]: real
latent z[T]: category(K)
param  start, A[K]: simplex(K)
param  c[K], phi[K]: real
param  sigma2[K]: positive

z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
    x[t] ~ Normal(c[z[t]] + phi[z[t]] * x[t-1], var=sigma2[z[t]])
