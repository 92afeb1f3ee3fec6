# RNA-seq: the abundance of each transcript, from a table of all the alignments of each read.
data   read[n]: category(R)
data   transcript[n]: category(M)
data   chance[n]: positive
param  theta: simplex(M)

for r in range(R):
    factor log(sum(theta[transcript[i]] * chance[i] for i in range(n) if read[i] == r))
