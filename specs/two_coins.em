# Two coins: each set of tosses was made with one of them, each as likely, and nobody noted which.
data   heads[n], tosses[n]: count
latent coin[n]: category(2)
param  theta[2]: probability

for j in range(n):
    coin[j] ~ Categorical([1/2, 1/2])
    heads[j] ~ Binomial(tosses[j], theta[coin[j]])
