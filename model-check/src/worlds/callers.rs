//! Those who call order-svc: the shop's backend, and operators.

use order_svc::rules::{Command, Pick, Policy};
use shared_events::Status;
use svc_runtime::Input;

use crate::moves::Move;
use crate::row::{InputOf, Row, World};
use crate::{Scenario, shop};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Callers;

impl World for Callers {
    type Rules = Policy;

    /// Requests are made in every state. It is for the rules to refuse them.
    fn moves(row: &Row<Self>, scenario: &Scenario) -> Vec<Move> {
        let Some(saga) = row.state() else { return (0..scenario.methods.len() as u8).map(Move::Checkout).collect() };
        let mut moves = Vec::new();
        if scenario.cancels {
            // Until it is paid, an operator's cancel differs from the shop's only in its wording.
            moves.push(Move::Cancel { is_admin: false });
            moves.extend((saga.order.status == Status::Paid).then_some(Move::Cancel { is_admin: true }));
        }
        if scenario.fulfilment {
            moves.extend([false, true].map(|is_short| Move::Fulfil { is_short }));
        }
        if scenario.deadline && saga.order.is_undecided() && !row.notes.is_overdue {
            moves.push(Move::Deadline);
        }
        moves
    }

    fn make(row: &mut Row<Self>, step: Move, scenario: &Scenario) -> Option<InputOf<Self>> {
        Some(Input::Command(match step {
            Move::Checkout(method) => {
                shop::checkout(row.order_id, shop::basket(row.order_id, scenario.methods[usize::from(method)]))
            }
            Move::Cancel { is_admin } => Command::Cancel { is_admin, reason: None },
            Move::Fulfil { is_short } => {
                let picked = is_short.then(|| vec![Pick { product_id: shop::SCARCE.into(), quantity: 1 }]);
                Command::Fulfil { picked, at: row.clock }
            }
            _ => unreachable!("{step:?} was not offered"),
        }))
    }
}
