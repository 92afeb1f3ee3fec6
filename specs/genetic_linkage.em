# Genetic linkage: the first of four classes of animals merges two hidden cells.
data   y[n]: category(4)
latent z[n]: category(5)
param  theta: probability

let cell = [0, 0, 1, 2, 3]
for j in range(n):
    z[j] ~ Categorical([1/2, theta/4, (1 - theta)/4, (1 - theta)/4, theta/4])
    y[j] ~ Point(cell[z[j]])
