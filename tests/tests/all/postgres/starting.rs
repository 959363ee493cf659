//! What an edge makes of its database's URL.

use iop_tests::{DATABASE_PASSWORD, Fleet, Postgres, assert_contains};

fn fleet_on(url: &str) -> Fleet {
    Fleet::setup().edge(&format!("store: '{url}'")).env("RUST_LOG", "trace").build()
}

#[test]
#[ignore = "needs `just postgres`"]
fn a_wrong_url_password_or_certificate_is_a_clear_error_that_shows_no_password() {
    let (database, stranger) = (Postgres::start(), Postgres::start());
    stranger.stop("fast");
    database.sql("postgres", "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let (url, authority) = (database.url(), database.authority());
    for (url, why) in [
        (url.replace("@", "-not@"), "password authentication failed"),
        (format!("{url}-typo"), "database \"iop-typo\" does not exist"),
        (format!("{}latin", url.trim_end_matches("iop")), "encoding is LATIN1"),
        (stranger.url(), "refused"),
        (format!("{url}?sslmode=verify-ca&sslrootcert={}", stranger.authority()), "invalid peer certificate"),
        (
            format!("{url}?sslmode=verify-full&sslrootcert={authority}").replace("localhost", "127.0.0.1"),
            "not valid for name",
        ),
        (
            format!("{url}?sslmode=verify-full&sslrootcert=absent.crt"),
            "cannot use the `sslrootcert` absent.crt",
        ),
    ] {
        let mut fleet = fleet_on(&url);
        fleet.edge.start();
        let said = fleet.edge.wait().failure(1);
        assert_contains(&said, "error: cannot use PostgreSQL at ");
        assert_contains(&said, why);
        assert!(!said.contains(DATABASE_PASSWORD), "{said}");
    }
}

#[test]
#[ignore = "needs `just postgres`"]
fn sslmode_decides_on_tls_and_a_second_host_serves_for_a_dead_one() {
    let (database, dead) = (Postgres::start(), iop_tests::Port::reserve());
    let (url, authority) = (database.url(), database.authority());
    for (url, has_tls) in [
        (format!("{url}?sslmode=disable"), "f"),
        (url.replace('@', &format!("@{},", dead.address())), "t"),
        (format!("{url}?sslmode=verify-ca&sslrootcert={authority}").replace("localhost", "127.0.0.1"), "t"),
        (format!("{url}?sslmode=verify-full&sslrootcert={authority}"), "t"),
    ] {
        let mut fleet = fleet_on(&url);
        fleet.start();
        assert_eq!(fleet.iop(&["run", "hi"]).success(), "hi\n");
        let sql = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'iop'";
        assert_eq!(database.sql("iop", sql), has_tls);
        let said = fleet.edge.terminate().stderr + &fleet.iop(&["check", "edge.yaml"]).success();
        assert!(!said.contains(DATABASE_PASSWORD) && !fleet.path("data/edge").exists());
    }
}
