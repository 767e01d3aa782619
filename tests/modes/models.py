import pullback as pb


def truncated_prior():
    """7 of 10 under a Beta(10, 10) prior on [0.35, 0.6]."""
    prior = pb.Beta(10, 10).truncate(0.35, 0.6)
    return pb.Model({"p": prior}, lambda p: pb.Binomial(10, probs=p).log_prob(7))
