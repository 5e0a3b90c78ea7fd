//! The dashboard's files, which are part of the program. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tender_api::Tone;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "actions.js",
    "api.js",
    "chart.js",
    "colours.js",
    "controls.css",
    "cost.js",
    "dom.js",
    "figures.css",
    "filters.js",
    "format.js",
    "frame.js",
    "freshness.js",
    "heat-map.js",
    "history.js",
    "icon.svg",
    "index.html",
    "layout.css",
    "log.js",
    "main.js",
    "pages/agents.js",
    "pages/framework.js",
    "pages/frameworks.js",
    "pages/overview.js",
    "pages/pools.js",
    "pages/scaling.js",
    "pages/schedules.js",
    "pages/services.js",
    "pages/sign-in.js",
    "pages/tasks.js",
    "pages/usage.js",
    "overrides.js",
    "phone.css",
    "route.js",
    "standing.js",
    "task-status.js",
    "theme.css",
    "timeline.js",
    "usage.js",
    "widgets.js",
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let tones = get(async || ([(CONTENT_TYPE, "text/css; charset=utf-8")], tones()));
    FILES.iter().fold(Router::new().route("/dashboard/tones.css", tones), |router, &(name, content)| {
        let (path, kind) = match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/dashboard/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/dashboard/{name}"), "image/svg+xml"),
            _ => (format!("/dashboard/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(async move || ([(CONTENT_TYPE, kind)], content)))
    })
}

/// The style sheet that colours each status, from the same table as `tender` does.
fn tones() -> String {
    let rules = Tone::ALL.into_iter().flat_map(|tone| {
        let colour = match tone {
            Tone::Calm => "accent",
            Tone::Good => "good",
            Tone::Wary => "wary",
            Tone::Bad => "bad",
        };
        let rule = move |status| format!("[data-status={status}] {{ --tone: var(--{colour}); }}\n");
        tone.statuses().iter().map(rule)
    });
    rules.collect()
}
