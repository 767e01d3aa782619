data {
  int y_0, y_1;
  array[y_0] vector[y_1] time, y;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] tau;
  real<lower=-1, upper=1> rho;
  real<lower=0> sigma;
  vector[y_1] z1, z2;
}
transformed parameters {
  matrix[y_1, 2] lines = append_col(mu[1] + tau[1] * z1,
                                    mu[2] + tau[2] * (rho * z1 + sqrt(1 - square(rho)) * z2));
}
model {
  mu ~ normal(0, 10);
  tau ~ normal(0, 2);
  sigma ~ normal(0, 2);
  z1 ~ std_normal();
  z2 ~ std_normal();
  for (i in 1 : y_0) {
    y[i] ~ normal(col(lines, 1) + col(lines, 2) .* time[i], sigma);
  }
  profile("gradients") {
    target += 0;
  }
}
