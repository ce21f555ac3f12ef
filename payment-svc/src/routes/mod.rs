mod payments;
mod refunds;
mod sandbox;
mod webhooks;

use axum::routing::any;
use utoipa_axum::router::OpenApiRouter;

use crate::App;

pub fn all() -> OpenApiRouter<App> {
    payments::routes()
        .merge(refunds::routes())
        .merge(webhooks::routes())
        .route("/sandbox/{*rest}", any(sandbox::forward))
}
