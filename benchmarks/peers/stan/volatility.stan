data {
  int y_0;
  vector[y_0] y;
}
transformed data {
  vector[y_0] squares = square(y);
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[y_0] z;
}
transformed parameters {
  vector[y_0] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2 : y_0) {
    h[t] += phi * h[t - 1];
  }
  h += mu;
}
model {
  mu ~ normal(0, 5);
  sigma ~ std_normal();
  z ~ std_normal();
  target += -0.5 * (sum(h) + dot_product(squares, exp(-h)));
  profile("gradients") {
    target += 0;
  }
}
