# Documents as vectors of word counts, each drawn from one of K topics.
size   K = 2
data   x[n, V]: count
latent z[n]: category(K)
param  w: simplex(K)
param  theta[K]: simplex(V)

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ Multinomial(theta[z[j]])
