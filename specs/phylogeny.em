# Branch lengths of a known tree under the Jukes-Cantor model of DNA.
# Nodes count from 0. The root is its own parent, and has no branch. Column l of x is the sequence of node leaf[l].
data   parent[N], leaf[L]: category(N)
data   x[n, L]: category("A", "C", "G", "T")
latent z[n, N]: category("A", "C", "G", "T")
param  length[N]: positive

for s in range(n):
    for v in range(N):
        if parent[v] == v:
            z[s, v] ~ Categorical(1 / 4)
        else:
            let kept = exp(-4 / 3 * length[v])
            z[s, v] ~ Categorical(kept * eye(4)[z[s, parent[v]]] + (1 - kept) / 4)
    for l in range(L):
        x[s, l] ~ Point(z[s, leaf[l]])
