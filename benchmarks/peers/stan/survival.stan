data {
  int X_0, X_1;
  matrix[X_0, X_1] X;
  vector[X_0] log_time, died;
}
transformed data {
  real deaths = sum(died);
}
parameters {
  real alpha;
  vector[X_1] beta;
  real<lower=0> shape;
}
model {
  vector[X_0] log_cumulative = shape * (log_time - alpha - X * beta);
  alpha ~ normal(0, 5);
  beta ~ std_normal();
  shape ~ lognormal(0, 1);
  target += deaths * log(shape) + dot_product(died, log_cumulative) - sum(exp(log_cumulative));
  profile("gradients") {
    target += 0;
  }
}
