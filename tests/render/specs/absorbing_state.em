data y[T]: binary
latent z[T]: binary
param stay, p: probability
let move = [[stay, 1 - stay], [0, 1]]
let show = [[1 - p, p], [1, 0]]
z[0] ~ Bernoulli(1/2)
for t in range(1, T):
    z[t] ~ Categorical(move[z[t-1]])
for t in range(T):
    y[t] ~ Categorical(show[z[t]])
