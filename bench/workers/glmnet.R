# The R worker; bench/remote.py has the protocol. A tolerance of 0 means glmnet's default.

read_array <- function(path) {
  raw <- readBin(path, "double", file.size(path) / 8)
  values <- raw[-seq_len(1 + raw[1])]
  if (raw[1] == 2) matrix(values, raw[2], raw[3]) else values
}

load_arrays <- function(folder) {
  d <- sapply(list.files(folder), \(name) read_array(file.path(folder, name)), simplify = FALSE)
  if (!is.null(d$triplets)) {
    t <- d$triplets
    d$X <- Matrix::sparseMatrix(t[1, ] + 1, t[2, ] + 1, x = t[3, ], dims = d$shape)
  }
  d
}

# Each job returns a function that gives the answer, so that reshaping it is not timed.
jobs <- list(
  path = function(d, ...) {
    fit <- glmnet::glmnet(d$X, d$y, alpha = d$mix, intercept = FALSE, ...)
    \() t(as.matrix(fit$beta))
  },
  multi_task = function(d, ...) {
    fit <- glmnet::glmnet(d$X, d$y, family = "mgaussian", intercept = FALSE, ...)
    \() t(matrix(aperm(simplify2array(lapply(fit$beta, as.matrix)), c(3, 1, 2)), ncol = fit$dim[2]))
  },
  bounded = function(d, ...) {
    fit <- glmnet::glmnet(d$X, d$y, lower.limits = d$limits[1], upper.limits = d$limits[2], ...)
    \() t(as.matrix(fit$beta))
  },
  reml = function(d, ...) {
    penalties <- lapply(unique(d$groups), \(g) diag(as.numeric(d$groups == g)))
    fit <- mgcv::bam(y ~ X, data = d[c("X", "y")], paraPen = list(X = penalties))
    \() rbind(coef(fit)[-1])
  },
  cv = function(d, ...) {
    fit <- glmnet::cv.glmnet(d$X, d$y, foldid = d$folds, ...)
    \() rbind(c(fit$lambda.min, as.vector(coef(fit, s = "lambda.min"))[-1]))
  }
)

run <- function(job, d, tol, folder) {
  glmnet::glmnet.control(factory = TRUE)
  if (tol > 0) glmnet::glmnet.control(fdev = 0, devmax = 1)
  start <- Sys.time()
  answer <- jobs[[job]](
    d, lambda = d$alphas, standardize = FALSE, thresh = if (tol > 0) tol else 1e-7, maxit = 1e8
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  answer <- answer()
  writeBin(as.double(c(2, dim(answer), answer)), file.path(folder, "answer"))
  seconds
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, "\t")[[1]]
  reply <- if (!requireNamespace("glmnet", quietly = TRUE)) "missing" else switch(words[1],
    version = format(packageVersion("glmnet")),
    load = { job <- words[2]; d <- load_arrays(words[3]); "ready" },
    run = suppressWarnings(run(job, d, as.numeric(words[2]), words[3]))
  )
  cat(reply, "\n")
  flush(stdout())
}
