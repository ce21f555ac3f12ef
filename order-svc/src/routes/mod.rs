mod checkout;
mod live;
mod orders;

use utoipa_axum::router::OpenApiRouter;

use crate::App;

pub fn all() -> OpenApiRouter<App> {
    checkout::routes().merge(orders::routes()).merge(live::routes())
}
