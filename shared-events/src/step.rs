use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)] //
#[derive(Serialize, Deserialize, ToSchema, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Step {
    CreateOrder,
    ReserveStock,
    ReserveCoupon,
    ReserveDelivery,
    ConfirmOrder,
    CreatePayment,
    CompleteOrder,
    CommitStock,
    RedeemCoupon,
    RequestDispatch,
    FulfilOrder,
    DeductStock,
    RefundPayment,
    SendNotification,
    /// Waiting for every service's final answer.
    SettleOrder,
    /// Taking in an event, where no other step is known.
    HandleEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)] //
#[derive(Serialize, Deserialize, ToSchema, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum StepStatus {
    Started,
    Succeeded,
    Failed,
    Compensated,
}
