//! Everything that the one port serves.

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::get,
};
use retake_proto::{
    job_service_server::JobServiceServer, limits, playbook_service_server::PlaybookServiceServer,
    queue_service_server::QueueServiceServer, schedule_service_server::ScheduleServiceServer,
    submit_service_server::SubmitServiceServer, worker_service_server::WorkerServiceServer,
};
use tonic::{Status, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{intake, outlay};
use crate::{
    access::{self, Tokens},
    api::Api,
    console, hooks, observe,
    replica::Replica,
    workers::Workers,
};

/// The health service's name for "the process is alive". The empty name is readiness.
const LIVENESS: &str = "liveness";
/// Bytes in a health or reflection request, which holds one name and is not metered.
const QUESTION: usize = 1 << 10;

pub fn all(replica: &Arc<Replica>, tokens: Tokens) -> anyhow::Result<Routes> {
    let api = Api::new(replica.clone());
    let metrics = observe::metrics_route(replica, &api);
    let tokens = Arc::new(tokens);
    let calls = Routes::new(JobServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST))
        .add_service(PlaybookServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST))
        .add_service(ScheduleServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST))
        .add_service(SubmitServiceServer::new(api.clone()).max_decoding_message_size(limits::STREAMED_REQUEST))
        .add_service(QueueServiceServer::new(api.clone()))
        .add_service(WorkerServiceServer::new(Workers(replica.clone())).max_decoding_message_size(limits::REQUEST))
        .into_axum_router()
        .merge(hooks::routes(api.clone()))
        .merge(console::routes(api, tokens.clone()))
        .layer(from_fn_with_state(intake::budget(), intake::meter))
        .layer(from_fn_with_state(outlay::budgets(), outlay::meter));

    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(replica.halt.clone().run_until_cancelled_owned(report_health(replica.clone(), reporter)));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(retake_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let grpc = Routes::from(calls)
        .add_service(health.max_decoding_message_size(QUESTION))
        .add_service(reflection().build_v1()?.max_decoding_message_size(QUESTION))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(QUESTION))
        .into_axum_router();

    let router =
        grpc.merge(probes(replica)).merge(metrics).fallback(unknown).layer(from_fn_with_state(tokens, access::gate));
    Ok(Routes::from(router).prepare())
}

fn probes(replica: &Replica) -> Router {
    let ready = replica.ready.subscribe();
    let readiness = async move || match *ready.borrow() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "Redis is out of reach\n"),
    };
    Router::new().route("/healthz", get("alive\n")).route("/readyz", get(readiness))
}

async fn report_health(replica: Arc<Replica>, reporter: HealthReporter) {
    reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
    let mut ready = replica.ready.subscribe();
    loop {
        let status = if *ready.borrow_and_update() { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        _ = ready.changed().await;
    }
}

async fn unknown(request: axum::extract::Request) -> Response {
    match access::is_grpc(&request) {
        true => Status::unimplemented("there is no such method").into_http(),
        false => (StatusCode::NOT_FOUND, "There is no such page\n").into_response(),
    }
}
