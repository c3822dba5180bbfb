// Writes the data of each workspace of `path` into `folder`, and prints RooFit's times as JSON.
// The likelihood and the minimiser are built before the clock starts. No errors are asked for.

void write_table(const RooAbsData &data, const std::string &path) {
  std::ofstream out(path);
  out.precision(17);
  for (auto *column : *data.get()) out << column->GetName() << ",";
  out << "weight\n";
  for (int i = 0; i < data.numEntries(); ++i) {
    for (auto *column : *data.get(i)) {
      if (auto *category = dynamic_cast<RooAbsCategory *>(column))
        out << category->getCurrentLabel() + 1 << ",";  // the labels are c0, c1, ...
      else
        out << static_cast<RooAbsReal *>(column)->getVal() << ",";
    }
    out << data.weight() << "\n";
  }
}

// A stored RooKeysPdf keeps no sample, only a table of its values between which it is linear.
void write_values(RooAbsPdf &pdf, RooRealVar &x, const std::string &path) {
  const int steps = 1000;
  std::ofstream out(path);
  out.precision(17);
  out << "x,weight\n";
  for (int i = 0; i <= steps; ++i) {
    x.setVal(x.getMin() + (x.getMax() - x.getMin()) * i / steps);
    out << x.getVal() << "," << pdf.getVal() << "\n";
  }
}

// The least CPU time of some minimisations, each from the workspace's start values.
double seconds(RooWorkspace &space, const char *backend, int repeats) {
  RooAbsData &data = *space.data("data");
  RooAbsPdf &pdf = *space.pdf("model");
  std::unique_ptr<RooArgSet> parameters{pdf.getParameters(data)};
  RooArgSet start;
  parameters->snapshot(start);
  std::unique_ptr<RooAbsReal> nll{pdf.createNLL(data, RooFit::EvalBackend(backend))};
  nll->getVal();
  double best = INFINITY;
  double spent = 0;
  for (int i = 0; i < repeats && spent < 1.0; ++i) {
    RooMinimizer minimiser(*nll);
    minimiser.setPrintLevel(-1);
    minimiser.setStrategy(0);
    minimiser.optimizeConst(std::string(backend) == "legacy" ? 2 : 0);
    const std::clock_t began = std::clock();
    minimiser.minimize("Minuit2", "Migrad");
    const double taken = double(std::clock() - began) / CLOCKS_PER_SEC;
    best = std::min(best, taken);
    spent += taken;
    parameters->assign(start);
  }
  return best;
}

void peer_zoo(const char *path, const char *folder, int repeats) {
  RooMsgService::instance().setGlobalKillBelow(RooFit::FATAL);
  TFile file(path);
  for (auto *key : TRangeDynCast<TKey>(file.GetListOfKeys())) {
    if (std::string(key->GetClassName()) != "RooWorkspace") continue;
    RooWorkspace &space = *key->ReadObject<RooWorkspace>();
    const std::string stem = std::string(folder) + "/" + key->GetName();
    write_table(*space.data("data"), stem + ".csv");
    if (auto *pdf = dynamic_cast<RooHistPdf *>(space.pdf("sig")))
      write_table(pdf->dataHist(), stem + "_source.csv");
    if (auto *pdf = dynamic_cast<RooKeysPdf *>(space.pdf("sig")))
      write_values(*pdf, *space.var("x"), stem + "_source.csv");
    const double cpu = seconds(space, "cpu", repeats);
    const double legacy = seconds(space, "legacy", repeats);
    printf("{\"model\": \"%s\", \"cpu\": %g, \"legacy\": %g}\n", key->GetName(), cpu, legacy);
  }
}
