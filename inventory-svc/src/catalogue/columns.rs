//! Which heading means which column.

use shared_events::Currency;

use super::report::{Fault, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    ProductId,
    Name,
    Price,
    OnHand,
    HubId,
    HubPrice,
    Active,
    MaxPerOrder,
}

impl Column {
    /// In the order of an export.
    pub const ALL: [Self; 8] = {
        use Column::*;
        [ProductId, Name, Price, OnHand, HubId, HubPrice, Active, MaxPerOrder]
    };

    pub fn name(self) -> &'static str {
        self.headings()[0]
    }

    /// Its own name, and then others in English and Indonesian.
    #[rustfmt::skip] // One column a line.
    fn headings(self) -> &'static [&'static str] {
        match self {
            Self::ProductId   => &["product_id", "sku", "id", "product_code", "kode", "kode_produk", "kode_barang", "id_produk"],
            Self::Name        => &["name", "product_name", "nama", "nama_produk", "nama_barang"],
            Self::Price       => &["price", "unit_price", "harga", "harga_jual", "harga_satuan"],
            Self::OnHand      => &["on_hand", "stock", "quantity", "qty", "stok", "jumlah", "jumlah_stok", "persediaan"],
            Self::HubId       => &["hub_id", "hub", "warehouse", "gudang", "cabang", "id_hub", "kode_gudang", "kode_cabang"],
            Self::HubPrice    => &["hub_price", "harga_hub", "harga_gudang", "harga_cabang"],
            Self::Active      => &["active", "aktif"],
            Self::MaxPerOrder => &["max_per_order", "maks_per_pesanan", "batas_per_pesanan"],
        }
    }

    /// Headings that may mean this column or something else: a location may be a shelf.
    fn vague_headings(self) -> &'static [&'static str] {
        match self {
            Self::HubId => &["location", "branch", "store", "outlet", "depot", "lokasi", "toko", "gerai"],
            _ => &[],
        }
    }

    /// Whether a row may end before this cell. Where others are missing, the cells may have slid left.
    fn is_usually_empty(self) -> bool {
        matches!(self, Self::HubPrice | Self::MaxPerOrder)
    }

    fn is_called(self, words: &[String]) -> bool {
        self.headings().iter().any(|heading| heading.replace('_', "") == words.concat())
    }

    /// Whether the words are one slip away from one of its headings, or include one, even a vague one.
    fn resembles(self, words: &[String]) -> bool {
        let is_vague = self.vague_headings().iter().any(|heading| words.iter().any(|word| word == heading));
        is_vague
            || self.headings().iter().any(|heading| {
                let is_slip = || strsim::osa_distance(&heading.replace('_', ""), &words.concat()) <= 1;
                format!("_{}_", words.join("_")).contains(&format!("_{heading}_")) || (heading.len() > 3 && is_slip())
            })
    }
}

/// Where a file has its columns.
pub struct Header {
    /// Each one's position and heading, indexed by [`Column`].
    places: [Option<(usize, String)>; Column::ALL.len()],
    /// How many cells a row must have, may fill, and may have.
    pub fewest_cells: usize,
    pub named_cells: usize,
    pub most_cells: usize,
    pub ignored: Vec<String>,
}

impl Header {
    /// None unless the row names the product's id and another column.
    pub fn recognise(row: u32, headings: &[&str], currency: Currency) -> Option<Result<Self, Fault>> {
        let words: Vec<_> = headings.iter().map(|heading| words(heading, currency)).collect();
        let candidates = Column::ALL.map(|column| {
            let called = (0..words.len()).filter(|place| column.is_called(&words[*place]));
            // Beside `product_id`, an `id` is some other id.
            let (own, others): (Vec<_>, Vec<_>) =
                called.partition(|place| words[*place].concat() == column.name().replace('_', ""));
            if own.is_empty() { others } else { own }
        });
        let [id, others @ ..] = &candidates;
        let is_header = !id.is_empty() && others.iter().any(|places| !places.is_empty());
        is_header.then(|| Self::new(row, headings, &words, &candidates))
    }

    fn new(row: u32, headings: &[&str], words: &[Vec<String>], candidates: &[Vec<usize>]) -> Result<Self, Fault> {
        let heading = |place: usize| excerpt(headings[place]);
        let is_ignored = |place: &usize| !words[*place].is_empty() && !candidates.iter().any(|c| c.contains(place));
        let ignored: Vec<usize> = (0..headings.len()).filter(is_ignored).collect();
        let named_cells = headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1);
        let mut header = Self {
            places: Default::default(),
            fewest_cells: 0,
            named_cells,
            most_cells: headings.len(),
            ignored: ignored.iter().copied().map(heading).collect(),
        };
        for (column, places) in Column::ALL.into_iter().zip(candidates) {
            let name = column.name();
            match places[..] {
                [place] => {
                    header.places[column as usize] = Some((place, heading(place)));
                    if !column.is_usually_empty() {
                        header.fewest_cells = header.fewest_cells.max(place + 1);
                    }
                }
                [first, second, ..] => {
                    let why = format!("this and \"{}\" both mean {name}; keep one", heading(first));
                    return Err(Fault::in_cell(row, &heading(second), why));
                }
                // Ignoring a misspelt heading would lose its values, or put every hub's stock in one.
                [] => {
                    if let Some(place) = ignored.iter().find(|place| column.resembles(&words[**place])) {
                        let why = format!("looks like {name}; call it {name} if that is what it holds, or remove it");
                        return Err(Fault::in_cell(row, &heading(*place), why));
                    }
                }
            }
        }
        Ok(header)
    }

    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize].as_ref().map(|(place, _)| *place)
    }

    pub fn heading(&self, column: Column) -> &str {
        self.places[column as usize].as_ref().map_or(column.name(), |(_, heading)| heading)
    }
}

/// A heading's words in lower case, less a unit that says nothing new, as in `Harga (Rp)` and `Stok (pcs)`.
fn words(heading: &str, currency: Currency) -> Vec<String> {
    let units = [currency.code().to_lowercase(), currency.symbol().to_lowercase(), "pcs".into()];
    let heading = excerpt(&heading.replace(char::is_whitespace, " ")).to_lowercase();
    let words = heading.split(|c| " _-.:*()[]\u{feff}".contains(c)).map(String::from);
    words.filter(|word| !word.is_empty() && !units.contains(word)).collect()
}
