"""streampca as a scikit-learn estimator. Nothing else imports scikit-learn."""

from streampca.errors import require

require("sklearn", "sklearn", "StreamingPCA")
