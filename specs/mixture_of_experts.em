# A mixture of experts: the covariate chooses a regression line, and is its regressor too.
size   K = 2
data   x[n], y[n]: real
latent z[n]: category(K)
param  g0[K], g1[K]: real
param  a[K], b[K]: real
param  sigma2[K]: positive

# The first expert is the reference.
fix g0[0] = 0
fix g1[0] = 0

for j in range(n):
    z[j] ~ Categorical(softmax(g0 + g1 * x[j]))
    y[j] ~ Normal(a[z[j]] + b[z[j]] * x[j], var=sigma2[z[j]])
