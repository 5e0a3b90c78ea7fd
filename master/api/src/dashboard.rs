//! The dashboard's files, which are part of the program. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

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
    "history.js",
    "frame.js",
    "heat-map.js",
    "icon.svg",
    "index.html",
    "layout.css",
    "log.js",
    "main.js",
    "pages/agents.js",
    "pages/frameworks.js",
    "pages/overview.js",
    "pages/pools.js",
    "pages/scaling.js",
    "pages/sign-in.js",
    "pages/tasks.js",
    "pages/usage.js",
    "route.js",
    "theme.css",
    "usage.js",
    "widgets.js",
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, content)| {
        let (path, kind) = match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/dashboard/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/dashboard/{name}"), "image/svg+xml"),
            _ => (format!("/dashboard/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(async move || ([(CONTENT_TYPE, kind)], content)))
    })
}
