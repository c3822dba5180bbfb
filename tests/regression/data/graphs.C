// Writes graphs.root, since uproot cannot write graphs with errors: root -b -q graphs.C
void graphs() {
  double x[] = {1, 2, 3, 4}, y[] = {1.2, 1.9, 3.3, 3.8}, e[] = {0.1, 0.3, 0.2, 0.4};
  TFile file("graphs.root", "RECREATE");
  TGraph(4, x, y).Write("bare");
  TGraphErrors(4, x, y, e, e).Write("wide");
  TGraphAsymmErrors(4, x, y, nullptr, nullptr, e, e).Write("even");
  TGraphAsymmErrors(4, x, y, nullptr, nullptr, e, x).Write("skew");
  file.mkdir("calibration")->cd();
  TGraphErrors(4, x, y, nullptr, e).Write("line");
}
