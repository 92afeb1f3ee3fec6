# Directions in radians from a mixture of von Mises distributions.
size   K = 2
data   x[n]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K]: real
param  kappa[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ VonMises(mu[z[j]], kappa[z[j]])
