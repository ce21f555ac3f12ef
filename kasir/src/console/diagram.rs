//! Draws a [`Story`]: lanes across a wide screen, and the same lanes down the side of the log on a narrow one.

use maud::{Markup, html};

use super::show;
use super::story::{BREAK_AFTER, BREAK_WIDTH, Kind, Mark, Story};

const WIDTH: i32 = 1120;
/// Where the time axis starts, right of the lanes' names.
const LEFT: i32 = 146;
const RIGHT_MARGIN: i32 = 44;
const LANE_HEIGHT: i32 = 58;
const AXIS_HEIGHT: i32 = 30;
const LEAST_TICK_SPACING: i32 = 64;
/// A drawing up to this wide is shrunk to fit. A wider one scrolls.
const WIDEST_FITTED: i32 = 1500;
const RADIUS: i32 = 9;
/// Between the lanes beside the log.
const TRACK_WIDTH: i32 = 20;

impl Kind {
    /// Its colour, its name in the legend, and its glyph, so that colour is never the only sign.
    #[rustfmt::skip]
    fn look(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Done        => ("good",    "Done",           "M-4 0l3 3 5-6"),
            Self::Pending     => ("waiting", "In progress",    "M0-4v4l3 2"),
            Self::Refused     => ("bad",     "Failed",         "M-3-3l6 6m0-6l-6 6"),
            Self::Compensated => ("undone",  "Undone",         "M4 0h-8m3-3.5l-3.5 3.5 3.5 3.5"),
            Self::Retried     => ("retried", "Retried",        "M3.5 2a4 4 0 1 1 0-4m.5-2.5v3h-3"),
            Self::Parked      => ("bad",     "Needs a person", "M0-4.5v5m0 3.5v.2"),
            Self::Awaited     => ("awaited", "Awaited",        ""),
        }
    }

    fn tone(self) -> &'static str {
        self.look().0
    }

    fn symbol(self) -> Markup {
        html! { g.symbol.(self.tone()) { circle r=(RADIUS) {} path d=(self.look().2) {} } }
    }
}

pub fn legend(story: &Story) -> Markup {
    use Kind::*;
    let kinds = [Done, Pending, Retried, Refused, Compensated, Parked, Awaited];
    html! {
        p.key {
            @for kind in kinds.into_iter().filter(|kind| story.marks.iter().any(|mark| mark.kind == *kind)) {
                span { svg viewBox="-10 -10 20 20" aria-hidden="true" { (kind.symbol()) } (kind.look().1) }
            }
        }
    }
}

pub fn lanes(story: &Story) -> Markup {
    let places = story.places(f64::from(WIDTH - LEFT - RIGHT_MARGIN));
    let xs: Vec<i32> = places.into_iter().map(|place| LEFT + place as i32).collect();
    let y_of = |lane: usize| lane as i32 * LANE_HEIGHT + LANE_HEIGHT / 2 + 3;
    let width = xs.last().map_or(WIDTH, |last| WIDTH.max(last + RIGHT_MARGIN));
    let bottom = story.lanes.len() as i32 * LANE_HEIGHT;
    html! {
        div.lanes.fitted[width <= WIDEST_FITTED] tabindex="0" {
            svg width=(width) height=(bottom + AXIS_HEIGHT) viewBox={ "0 0 " (width) " " (bottom + AXIS_HEIGHT) }
                role="img" aria-label="The order's events, in a lane for each service. The log below lists them." {
                @for (lane, service) in story.lanes.iter().enumerate() {
                    rect.lane y=(lane as i32 * LANE_HEIGHT + 1) width=(width) height=(LANE_HEIGHT - 2) rx="6" {}
                    text.service x="12" y=(y_of(lane) + 2) { (service) }
                }
                (axis(story, &xs, bottom))
                @for (mark, x) in story.marks.iter().zip(&xs) {
                    @if let Some(cause) = mark.cause {
                        (arrow((xs[cause], y_of(story.marks[cause].lane)), (*x, y_of(mark.lane)), mark.kind))
                    }
                }
                @for (mark, x) in story.marks.iter().zip(&xs) {
                    @let (anchor, shift) = if mark.lane == 0 { ("middle", (0, -15)) } else { ("end", (-15, -8)) };
                    g.mark transform={ "translate(" (x) " " (y_of(mark.lane)) ")" } text-anchor=(anchor) {
                        title { (mark.event_type) @if let Some(detail) = &mark.detail { ": " (detail) } }
                        (mark.kind.symbol())
                        text.label x=(shift.0) y=(shift.1) { (mark.label) }
                        text.caption.money[mark.money.is_some()] x=(shift.0) y="17" { (story.caption(mark)) }
                    }
                }
            }
        }
    }
}

/// It drops from the cause into the effect's lane, so that its run along that lane is the time that the service took.
fn arrow((from_x, from_y): (i32, i32), (to_x, to_y): (i32, i32), kind: Kind) -> Markup {
    let (bend, tip) = (8 * (to_y - from_y).signum(), to_x - RADIUS - 2);
    html! {
        g.arrow.(kind.tone()) {
            path d=(format!("M{from_x} {from_y}V{}q0 {bend} 8 {bend}H{}", to_y - bend, tip - 5)) {}
            path.head d=(format!("M{tip} {to_y}l-7-4v8z")) {}
        }
    }
}

/// The breaks, and the time since the order was placed wherever there is room to write it.
fn axis(story: &Story, xs: &[i32], bottom: i32) -> Markup {
    let mut ticks: Vec<(i32, String)> = Vec::new();
    for (mark, x) in story.marks.iter().zip(xs) {
        let text = offset(story, mark);
        if ticks.last().is_none_or(|(last_x, last)| x - last_x >= LEAST_TICK_SPACING && *last != text) {
            ticks.push((*x, text));
        }
    }
    html! {
        @for index in (1..xs.len()).filter(|index| story.gap_before(*index) >= BREAK_AFTER) {
            @let middle = xs[index - 1] + BREAK_WIDTH as i32 / 2;
            g.pause {
                rect x=(middle - 5) width="10" height=(bottom) {}
                path d=(format!("M{} 0v{bottom}m10 0V0", middle - 5)) {}
                rect.tag x=(middle - 27) y=(bottom - 11) width="54" height="18" rx="9" {}
                text x=(middle) y=(bottom + 2) { (show::duration(story.gap_before(index))) }
            }
        }
        @for (x, text) in ticks {
            g.tick { path d=(format!("M{x} {bottom}v7")) {} text x=(x) y=(bottom + 22) { (text) } }
        }
    }
}

fn offset(story: &Story, mark: &Mark) -> String {
    match mark.kind {
        Kind::Awaited => "now".into(),
        _ if mark.at == story.marks[0].at => "0".into(),
        _ => format!("+{}", show::between(story.marks[0].at, mark.at)),
    }
}

pub fn log(story: &Story) -> Markup {
    html! {
        p.tracks aria-hidden="true" { @for service in &story.lanes { span { (service.trim_end_matches("-svc")) } } }
        ol.log {
            @for (index, mark) in story.marks.iter().enumerate() {
                li.later[story.gap_before(index) >= BREAK_AFTER] {
                    (tracks(story, index))
                    time.note datetime=(mark.at.to_rfc3339()) title=(mark.at.format("%F %T%.6f UTC")) {
                        (offset(story, mark))
                    }
                    span.event.(mark.kind.tone()) {
                        @if mark.kind == Kind::Awaited { "awaits " }
                        (mark.event_type)
                        @if mark.times > 1 { " ×" (mark.times) }
                    }
                    span.note.source { (story.lanes[mark.lane]) }
                    span.text.detail { @if let Some(detail) = &mark.detail { (detail) } }
                    span.note.cause {
                        @if let Some(cause) = mark.cause.map(|cause| &story.marks[cause]) {
                            (show::between(cause.at, mark.at)) " after " (cause.event_type)
                        }
                     }
                }
            }
        }
    }
}

/// One row's piece of the lanes. An arrow runs down its cause's lane, and turns in at its effect's row.
fn tracks(story: &Story, row: usize) -> Markup {
    let x_of = |lane: usize| lane as i32 * TRACK_WIDTH + TRACK_WIDTH / 2;
    let (mark, y) = (&story.marks[row], 18);
    let under_way = story.marks[row + 1..].iter().filter_map(|later| later.cause).filter(|cause| *cause <= row);
    html! {
        svg.track width=(story.lanes.len() as i32 * TRACK_WIDTH) aria-hidden="true" {
            @for lane in 0..story.lanes.len() { line.rail x1=(x_of(lane)) x2=(x_of(lane)) y2="100%" {} }
            g.arrow {
                @for cause in std::collections::BTreeSet::from_iter(under_way) {
                    @let x = x_of(story.marks[cause].lane);
                    line x1=(x) x2=(x) y1=(if cause == row { y } else { 0 }) y2="100%" {}
                }
                @if let Some(from) = mark.cause.map(|cause| x_of(story.marks[cause].lane)) {
                    @let bend = 6 * (x_of(mark.lane) - from).signum();
                    path d=(format!("M{from} 0V{}q0 6 {bend} 6H{}", y - 6, x_of(mark.lane))) {}
                }
            }
            g transform={ "translate(" (x_of(mark.lane)) " " (y) ") scale(.85)" } { (mark.kind.symbol()) }
        }
    }
}
