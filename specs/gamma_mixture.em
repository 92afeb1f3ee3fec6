# Positive values from a mixture of gamma distributions.
size   K = 2
data   x[n]: positive
latent z[n]: category(K)
param  w: simplex(K)
param  alpha[K], beta[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ Gamma(alpha[z[j]], rate=beta[z[j]])
