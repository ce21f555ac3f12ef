//! Files in, catalogue out, with no database.

use std::collections::BTreeMap;

use fastrand::Rng;
use shared_events::{Cents, Currency};

use super::export::{Stocked, Writer};
use super::number::{Decimal, Numbers};
use super::plan::{self, Plan, StockChange};
use super::sheet::Sheet;
use super::{Fault, LARGEST_FILE, Observer, Product, Stage, cell, table};
use crate::limits;

const PLAIN: &str = "product_id,name,price,on_hand\nmilk,\"Susu, 1 L\",18500,1200\neggs,Telur,32000,0\n";
const CURRENCIES: [&str; 6] = ["IDR", "USD", "JPY", "KWD", "EUR", "CLF"];

/// What a file puts into an empty shop.
#[derive(Debug, Default, PartialEq)]
struct Shop {
    products: BTreeMap<String, Product>,
    /// The count and the hub's own price, by product and hub.
    stock: BTreeMap<(String, String), (i64, Option<Cents>)>,
}

impl Observer for Vec<Fault> {
    fn fault(&mut self, fault: Fault) {
        self.push(fault);
    }

    fn progress(&mut self, _: Stage, _: usize, _: usize) {}
}

fn load(file: impl AsRef<[u8]>, currency: &str, decimal: Option<Decimal>) -> Result<Shop, Vec<Fault>> {
    let (currency, mut faults) = (currency.parse().unwrap(), Vec::new());
    let text = table::decode(file.as_ref(), "utf-8".parse().unwrap()).map_err(|fault| vec![fault])?;
    let sheet = Sheet::read(&text, currency, decimal, &mut faults).map_err(|fault| vec![fault])?;
    let mut plan = Plan::new(&sheet, currency);
    for (product_id, entry) in sheet.products.iter().filter(|(_, entry)| !entry.is_unreadable) {
        faults.extend(plan.add_product(product_id, entry, None).err());
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    for (hub_id, products) in &sheet.stock {
        for (product_id, entry) in products {
            plan.add_stock(StockChange { hub_id, product_id, entry, before: None });
        }
    }
    let shelf = |change: &StockChange| {
        let level = change.after();
        ((change.product_id.into(), change.hub_id.into()), (level.counts.on_hand, level.hub_price))
    };
    Ok(Shop {
        stock: plan.stock.iter().map(shelf).collect(),
        products: plan.products.into_iter().map(|change| (change.product_id.into(), change.after)).collect(),
    })
}

fn save(shop: &Shop, currency: &str, decimal: Decimal) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::start(&mut file, currency.parse().unwrap(), decimal).unwrap();
    for (product_id, product) in &shop.products {
        let shelves = shop.stock.iter().filter(|((id, _), _)| id == product_id);
        let mut rows: Vec<_> =
            shelves.map(|((_, hub_id), &(on_hand, hub_price))| Some(Stocked { hub_id, on_hand, hub_price })).collect();
        rows.resize(rows.len().max(1), None);
        rows.into_iter().for_each(|stock| writer.row(product_id, product, stock).unwrap());
    }
    writer.finish().unwrap();
    file
}

/// Each fault starts with its expected text, and there are no others.
#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, currency: &str, expected: &[&str]) {
    let faults: Vec<String> = load(file, currency, None).unwrap_err().iter().map(Fault::to_string).collect();
    let all_match = faults.iter().zip(expected).all(|(fault, expected)| fault.starts_with(expected));
    assert!(all_match && faults.len() == expected.len(), "{faults:#?}");
}

/// The prices in a file that has only these.
fn prices(cells: &[&str], currency: &str, decimal: Option<Decimal>) -> Result<Vec<i64>, String> {
    let rows: String = cells.iter().enumerate().map(|(id, cell)| format!("p{id};Name;{cell}\n")).collect();
    let shop =
        load(format!("product_id;name;price\n{rows}"), currency, decimal).map_err(|faults| faults[0].to_string())?;
    Ok(shop.products.values().map(|product| product.price.0).collect())
}

#[test]
fn a_file_reads_the_same_however_a_spreadsheet_saved_it() {
    let plain = load(PLAIN, "IDR", None).unwrap();
    assert_eq!(plain.products["milk"].name, "Susu, 1 L");
    assert_eq!(plain.products["milk"].price, Cents(1_850_000));
    assert_eq!(plain.stock[&("milk".into(), "main".into())], (1200, None));

    let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(load(utf16, "IDR", None).unwrap(), plain);
    for file in [
        &format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        &PLAIN.replace('\n', "\r"),
        PLAIN.trim_end(),
        "sep=;\nKode Barang;Nama;Harga (Rp);Stok\nmilk;Susu, 1 L;Rp 18.500,00;1.200\neggs;Telur;Rp32.000,-;0\n",
        "Stock list,,\n\nAs of May; all hubs\nON HAND\tPrice\tProductId\tName\n1,200\t18,500\tmilk\tSusu, 1 L\n\t\t\t\n0\t32000\teggs\tTelur",
        " product_id , name,price,on_hand,,\n milk ,\"Susu, 1 L\",\u{a0}18500.00,1 200,,\n\n\n=\"eggs\", \"Telur\",IDR 32000,0.0\n",
        "id,product_id,name,cost price,price,on_hand,notes\n1,milk,\"Susu, 1 L\",9,18500,1200,\"a\nb\"\n2,eggs,Telur,9,32000,0\n",
    ] {
        assert_eq!(load(file, "IDR", None).as_ref(), Ok(&plain), "{file}");
    }
}

#[test]
fn a_price_that_reads_one_way_is_taken() {
    for (cell, currency, cents) in [
        ("19.99", "USD", 1999),
        ("19,9", "USD", 1990),
        ("$.50", "USD", 50),
        ("US$ 1,234.50", "USD", 123_450),
        ("1.234,50 €", "EUR", 123_450),
        ("1,234,567", "USD", 123_456_700),
        ("12,34,567", "INR", 123_456_700),
        ("rp. 500", "IDR", 50_000),
        ("18.000", "IDR", 1_800_000),
        ("¥1,200", "JPY", 1200),
        ("0.250", "KWD", 250),
        ("1.2500", "KWD", 1250),
    ] {
        assert_eq!(prices(&[cell], currency, None), Ok(vec![cents]), "{cell}");
    }
}

#[test]
fn a_number_that_reads_two_ways_is_refused_with_its_place_and_the_fix() {
    for (cell, currency) in [("1.250", "KWD"), ("1,250", "USD"), ("19.995", "USD"), ("1.000", "EUR")] {
        let fault = prices(&["5", cell], currency, None).unwrap_err();
        assert!(fault.starts_with(&format!("row 3, column price: \"{cell}\" can be read two ways; pass --decimal")));
    }
    assert_refused("sku,name,price,Stok\na,A,18500,1.250", "IDR", &["row 2, column Stok: \"1.250\" can be read two"]);
}

#[test]
fn the_option_or_any_other_row_settles_the_decimal_mark() {
    assert_eq!(prices(&["1.250"], "KWD", Some(Decimal::Point)), Ok(vec![1250]));
    assert_eq!(prices(&["1.250"], "KWD", Some(Decimal::Comma)), Ok(vec![1_250_000]));
    assert_eq!(prices(&["1.250", "0.5"], "KWD", None), Ok(vec![1250, 500]));
    assert_eq!(prices(&["1.250", "0,5"], "KWD", None), Ok(vec![1_250_000, 500]));
}

#[test]
fn a_file_with_both_decimal_marks_is_refused_at_the_odd_one_out() {
    let fault = prices(&["1,50", "19.99", "5.25"], "USD", None).unwrap_err();
    assert!(fault.starts_with("row 2,") && fault.contains("\"19.99\" in row 3"), "{fault}");
    assert!(prices(&["Rp 18.000"], "IDR", Some(Decimal::Point)).unwrap_err().contains("--decimal says"));
}

#[test]
fn what_is_no_price_in_the_shops_currency_is_refused() {
    let rupiah = ["$5", "18500,5", "-5", "Rp -5", "(5)", "-", "18rb", "1.2.3", "12 34", "10000000001"];
    let dollars = ["Rp 5", "0.999", "5.", "NaN", "1,23.45", "99999999999999999999999"];
    assert!(prices(&["1.85E+04"], "IDR", None).unwrap_err().contains("scientific notation"));
    for (cells, currency) in [(&rupiah[..], "IDR"), (&dollars[..], "USD")] {
        for cell in cells {
            let fault = prices(&[cell], currency, None).unwrap_err();
            assert!(fault.starts_with(&format!("row 2, column price: \"{cell}\" is not")), "{fault}");
        }
    }
}

#[test]
fn every_bad_row_is_reported_under_the_number_that_a_spreadsheet_gives_it() {
    let file = "Title\n\nproduct_id,name,price,on_hand,hub_id,notes\n\
        a,A,100,1,x,\"two\nlines\"\n\
        \n\
        a,A,100,1,x\n\
        a,B,200,1,y\n\
        8.99123E+12,C,100,-1,x\n\
        ,D,100,1.5,x\n\
        e,E,18,500,1,x,\n\
        f,100,1\n\
        g,G,,1,x\n";
    for line_break in ["\n", "\r\n", "\r"] {
        let expected = [
            "row 6, column product_id: a in hub x is in row 4 too",
            "row 7, column name: differs from row 4",
            "row 7, column price: differs from row 4, which has the same product; a hub's own price goes in",
            "row 8, column product_id: \"8.99123E+12\" is a long id that a spreadsheet has rounded",
            "row 8, column on_hand: must be from 0 to",
            "row 9, column product_id: must not be empty",
            "row 9, column on_hand: \"1.5\" is not a whole number",
            "row 10: the header has 6 cells, and this row 7",
            "row 11: the header has 6 cells, and this row 3",
            "row 12, column price: g is not in the catalogue yet",
        ];
        assert_refused(file.replace('\n', line_break), "IDR", &expected);
    }
}

#[test]
fn a_heading_that_may_be_a_misspelt_column_is_not_ignored() {
    assert_refused("sku,name,price,hubb_id\n", "IDR", &["row 1, column hubb_id: looks like hub_id"]);
    assert_refused("sku,stok,Lokasi\n", "IDR", &["row 1, column Lokasi: looks like hub_id"]);
    assert_refused("sku,name,price_cents\n", "IDR", &["row 1, column price_cents: looks like price"]);
    assert_refused("sku,name,Price ($)\n", "IDR", &["row 1, column Price ($): looks like price"]);
    assert_refused("sku,name,stok,qty\n", "IDR", &["row 1, column qty: this and \"stok\" both mean on_hand"]);
}

#[test]
fn a_new_hub_that_is_another_hub_misspelt_is_refused() {
    let file = "sku,hub,stok\na,Depok,1\na,kemang,1\nb,kemang,1\na,Kemang.,1\na,bogor,1\na,Solo,1\na,solo,1\n";
    let sheet = Sheet::read(file, Currency::IDR, None, &mut Vec::new()).unwrap();
    let faults = plan::lookalike_hubs(&sheet, &["depok", "Solo", "solo"].map(String::from).into());
    let faults: Vec<_> = faults.iter().map(|fault| fault.to_string().split(';').next().unwrap().to_owned()).collect();
    let expected = [
        "row 2, column hub_id: Depok would be a new hub beside depok",
        "row 5, column hub_id: Kemang. would be a new hub beside kemang",
    ];
    assert_eq!(faults, expected);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    assert_refused("", "IDR", &["found no header"]);
    assert_refused(b"sku,name\na,A\nb,Caf\xe9\n", "IDR", &["line 3 is not UTF-8 text"]);
    assert_refused("s\0k\0u\0", "IDR", &["line 1 is not UTF-8 text"]);
    assert_refused("sku,name,price,notes\na,A,1,\"5 inch\nb,B,2,\n", "IDR", &["row 2: a double quote opens"]);
    assert_refused(vec![0; LARGEST_FILE + 1], "IDR", &["the file is over 200 MB"]);
    assert_refused(format!("sku,name\n{}", "a\n".repeat(table::MOST_ROWS + 1)), "IDR", &["the file has over 2000000"]);
    assert_eq!(table::decode(b"Caf\xe9", "windows-1252".parse().unwrap()).unwrap(), "Café");
}

#[test]
fn only_text_that_a_spreadsheet_would_change_gets_an_apostrophe() {
    for text in ["milk-1l", "1001", "'Nduja", "Susu, 1 L", "A+B", "7up"] {
        assert_eq!(cell::guard(text), text);
    }
    for text in ["=1+1", "@home", "-20%", "'=x", "00123", "8991234567890", "1-2", "1E5", "'1001"] {
        assert_eq!(cell::guard(text), format!("'{text}"));
    }
    assert_eq!(cell::guard("a;=1+1"), "a;'=1+1");
}

/// Runs a property many times. `SEED` repeats a failure.
fn for_many(cases: usize, property: impl Fn(&mut Rng)) {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    (0..cases).for_each(|_| property(&mut rng));
}

fn jumble(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

/// Of any size up to the limit, with small ones as likely as large.
fn any_price(rng: &mut Rng, currency: Currency) -> Cents {
    let most = 10_i64.pow(rng.u32(0..=12));
    Cents(rng.i64(0..=most) / currency.unit().0 * currency.unit().0)
}

fn any_shop(rng: &mut Rng, currency: Currency) -> Shop {
    const PIECES: [&str; 22] = [
        "'", "'", "\"", "=", "+", "-", "@", "＝", ",", ";", "|", " ", ".", "0", "1", "8991", "E", "E+", "a", "é",
        "\u{feff}", "sku",
    ];
    let text = |rng: &mut Rng| loop {
        if let Ok(text) = limits::name(&jumble(rng, &PIECES, 6)) {
            break text.to_owned();
        }
    };
    let mut shop = Shop::default();
    for _ in 0..rng.usize(0..5) {
        let (product_id, name, price) = (text(rng), text(rng), any_price(rng, currency));
        for _ in 0..rng.usize(0..3) {
            let hub_id = if rng.bool() { text(rng) } else { "main".into() };
            let level =
                (rng.i64(0..=limits::MOST_ON_HAND) >> rng.u32(..48), rng.bool().then(|| any_price(rng, currency)));
            shop.stock.insert((product_id.clone(), hub_id), level);
        }
        let product = Product { name, price, active: rng.bool(), max_per_order: rng.bool().then(|| rng.i32(1..)) };
        shop.products.insert(product_id, product);
    }
    shop
}

fn any_locale(rng: &mut Rng) -> (&'static str, Decimal) {
    (rng.choice(CURRENCIES).unwrap(), rng.choice([Decimal::Point, Decimal::Comma]).unwrap())
}

#[test]
fn any_export_imports_back_unchanged_and_has_no_formula() {
    for_many(2000, |rng| {
        let (currency, decimal) = any_locale(rng);
        let shop = any_shop(rng, currency.parse().unwrap());
        let file = String::from_utf8(save(&shop, currency, decimal)).unwrap();
        let mut cells = file.split([',', ';', '\n']).map(|cell| cell.trim_start_matches('"'));
        assert!(!cells.any(|cell| cell.starts_with(['=', '+', '-', '@', '＝'])), "{file}");
        assert_eq!(load(&file, currency, None), Ok(shop), "{file}");
    });
}

#[test]
fn a_price_in_any_notation_is_read_right_or_refused_as_ambiguous() {
    for_many(20_000, |rng| {
        let (code, decimal) = any_locale(rng);
        let currency: Currency = code.parse().unwrap();
        let price = any_price(rng, currency);
        let (mark, grouping) = if decimal == Decimal::Point { (".", ",") } else { (",", ".") };
        let plain = currency.decimal(price);
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()).collect();
        let fraction = if rng.bool() { fraction } else { fraction.trim_end_matches('0') };
        let cell = [
            rng.choice(["", code, &currency.symbol()]).unwrap(),
            &groups.join(rng.choice(["", grouping, "\u{a0}"]).unwrap()),
            if fraction.is_empty() { "" } else { mark },
            fraction,
        ]
        .concat();

        assert_eq!(Numbers::new(currency, Some(decimal)).price(&cell), Ok(price), "{cell}");
        match Numbers::new(currency, None).price(&cell) {
            Ok(read) => assert_eq!(read, price, "{cell}"),
            Err(why) => assert!(why.contains("two ways"), "{why}"),
        }
    });
}

#[test]
fn no_jumble_is_read_as_a_price_out_of_range() {
    const PIECES: [&str; 16] =
        ["0", "1", "250", "999999999", ".", ",", " ", "-", "+", "(", ")", "Rp", "$", "€", "’", "E"];
    for_many(50_000, |rng| {
        let (currency, decimal) = any_locale(rng);
        let (numbers, cell) =
            (Numbers::new(currency.parse().unwrap(), rng.bool().then_some(decimal)), jumble(rng, &PIECES, 7));
        if let Ok(price) = numbers.price(&cell) {
            assert!((Cents::ZERO..=Cents::MAX_PRICE).contains(&price) && cell.contains(char::is_numeric), "{cell}");
        }
    });
}

#[test]
fn a_damaged_file_is_refused_in_printable_words_or_read_as_something_that_exports() {
    const DAMAGE: [&str; 12] = ["\"", ",", ";", "\t", "\r", "\n", "\0", "\x1b", "'", " ", ".", ""];
    for_many(2000, |rng| {
        let (currency, decimal) = any_locale(rng);
        let mut file = save(&any_shop(rng, currency.parse().unwrap()), currency, decimal);
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..=file.len());
            file.splice(start..file.len().min(start + rng.usize(..3)), jumble(rng, &DAMAGE, 2).into_bytes());
        }
        match load(&file, currency, None) {
            Ok(shop) => assert_eq!(load(save(&shop, currency, decimal), currency, None), Ok(shop)),
            Err(faults) => assert!(!faults.iter().any(|fault| fault.to_string().contains(char::is_control))),
        }
    });
}
