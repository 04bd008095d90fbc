//! The `lookup` step, and `sql --table`.

use serde_json::json;

use crate::sandbox::Sandbox;

const CUSTOMERS: &str = "\
name: customers
source: {files: {path: customers_in}}
schema: id long, name string, tier string, version int
steps: [{dedup: {keys: [id], keep: latest, by: version, delete_when: name is null}}]
output_mode: update
sinks: [{delta: {path: customers, properties: {delta.enableDeletionVectors: true}}}]
trigger: available_now
";

fn change_customers(stream: &Sandbox, records: &str) {
    let name = format!("customers_in/{}.csv", stream.files_in("customers_in").len());
    stream.write(&name, format!("id,name,tier,version\n{records}")).write("customers.yaml", CUSTOMERS);
    stream.alluvium(&["run", "customers.yaml"]).exits(0);
}

fn orders(options: &str) -> Sandbox {
    let stream = Sandbox::new();
    change_customers(&stream, "1,Ada,gold,1\n2,Bo,basic,1\n");
    stream.schema("id int, customer_id int").deliver("a.csv", "id,customer_id\n10,1\n11,2\n12,3\n13,\n");
    look_up(&stream, options);
    stream
}

fn look_up<'a>(stream: &'a Sandbox, options: &str) -> &'a Sandbox {
    stream.steps(&[&format!("lookup: {{table: customers, keys: {{customer_id: id}}, {options}}}")])
}

#[test]
fn a_row_gains_the_columns_of_its_match_or_nulls() {
    let stream = orders("columns: [name as customer, tier]");
    let totals = stream.run().counts("read=4 written=4").totals();
    assert_eq!(totals["checks"], json!({"lookup_missing(customer_id)": 2}));
    assert_eq!(stream.columns(), "id integer, customer_id integer, customer string, tier string");
    assert_eq!(stream.column("select customer from output order by id"), json!(["Ada", "Bo", null, null]));
}

#[test]
fn where_limits_the_table_and_drop_leaves_out_the_rest() {
    let stream = orders("where: TIER = 'gold', missing: drop");
    stream.run().counts("read=4 written=1 filtered=3");
    assert_eq!(stream.output(), json!([[10, 1]]));
}

#[test]
fn an_order_that_came_before_its_customer_loads_by_replay() {
    let stream = orders("columns: [name], missing: quarantine");
    stream.run().counts("read=4 written=2 quarantined=2");
    assert_eq!(
        stream.column("select count(*) from quarantine where detail like '%has no row with id = 3'"),
        json!([1])
    );
    change_customers(&stream, "3,Cy,basic,1\n");
    stream.alluvium(&["replay", "stream.yaml"]).exits(0);
    assert_eq!(stream.column("select name from output order by id"), json!(["Ada", "Bo", "Cy"]));
    let versions = stream.column("select regexp_replace(lookups, '.*customers\":', '') from batches order by batch");
    assert_eq!(versions, json!(["1}", "2}"]));
    stream.alluvium(&["verify", "table"]).exits(0);
}

#[test]
fn a_running_stream_follows_the_table_by_its_changes_alone() {
    let stream = orders("columns: [name]");
    change_customers(&stream, &String::from_iter((100..120).map(|id| format!("{id},Other,basic,1\n"))));
    let mut process = stream.set("trigger", "asap").start();
    stream.await_rows(&mut process, 4);

    let old_files = Vec::from_iter(stream.files_in("customers").into_iter().filter(|name| name.starts_with("part-")));
    change_customers(&stream, "100,Renamed,basic,2\n101,,,2\n3,Cy,basic,1\n");
    old_files.iter().for_each(|name| _ = stream.write(&format!("customers/{name}"), "unreadable"));
    stream.deliver("b.csv", "id,customer_id\n20,100\n21,101\n22,102\n23,3\n24,1\n").await_rows(&mut process, 9);
    assert_eq!(
        stream.column("select name from output where id >= 20 order by id"),
        json!(["Renamed", null, "Other", "Cy", "Ada"])
    );
}

#[test]
fn two_matches_are_an_error_that_names_the_key() {
    let stream = Sandbox::new();
    change_customers(&stream, "1,Ada,gold,1\n2,Bo,basic,1\n3,Cy,basic,1\n");
    stream
        .steps(&["lookup: {table: customers, keys: {tier: tier}, columns: [name]}"])
        .deliver("a.csv", "id,tier\n1,gold\n")
        .run();
    stream.deliver("b.csv", "id,tier\n2,basic\n").run_exiting(1).says(&["several rows", "tier = basic"]);
    assert_eq!(stream.output(), json!([[1, "gold", "Ada"]]));
}

#[test]
fn a_mistake_in_a_lookup_is_named() {
    let stream = orders("columns: [nme]");
    stream.run_exiting(2).says(&["steps[0].lookup.columns", "`name`"]);
    look_up(&stream, "columns: [id]").run_exiting(2).says(&["already have", "`id as`"]);
    look_up(&stream, "where: tir = 'gold'").run_exiting(2).says(&["lookup.where", "`tier`"]);
    look_up(&stream, "").schema("id int, customer_id string").run_exiting(2).says(&["lookup.keys", "string", "long"]);
    stream
        .steps(&["lookup: {table: custmers, keys: {customer_id: id}}"])
        .run_exiting(1)
        .says(&["lookup.table", "not a Delta table"]);
    assert!(!stream.path("table").exists());
}

#[test]
fn a_table_that_outgrows_the_budget_is_refused() {
    orders("columns: [name]").env("ALLUVIUM_MEMORY_BUDGET", "100B").run_exiting(1).says(&["memory_budget"]);
}

#[test]
fn a_query_joins_the_tables_that_it_is_given() {
    let stream = orders("");
    stream.run();
    let query = "select name from output o join people p on o.customer_id = p.id order by o.id";
    let sql = |table: &str| stream.alluvium(&["sql", "table", query, "--table", table, "--format", "csv"]);
    sql("People=customers").exits(0).prints(&["name\nAda\nBo\n"]);
    sql("files=customers").exits(2).says(&["another name"]);
    sql("peoples=customers").exits(2).says(&["did you mean `peoples`"]);
    sql("customers").exits(2).says(&["NAME=PATH"]);
}
